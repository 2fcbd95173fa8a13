"""From text to decision. Imports numpy, tokenizers and onnxruntime, and nothing else."""
