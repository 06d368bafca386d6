"""The packages, the image and the manifests, installed and run in namespaces of their own."""
