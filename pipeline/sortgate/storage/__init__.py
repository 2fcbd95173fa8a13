"""Published bundles and data sets, in a folder, at any fsspec URL or on the Hugging Face Hub.

A version lives in `LOCATION/REVISION/`, where the revision is the sha256 of its manifest, and the manifest
lists the sha256 of every other file. So `LOCATION@REVISION` pins every byte, and publishing a version
never touches another.
"""
