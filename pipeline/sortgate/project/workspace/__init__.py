"""A user's own git and DVC project, which runs the installed package's stages."""
