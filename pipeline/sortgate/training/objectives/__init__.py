"""Self-supervised objectives. Each wraps an encoder, and all but the encoder is thrown away."""
