"""The child process of `load-check` and `inference-check`, and the only place that imports torch.

It uses nothing else of releasebuild, so any interpreter that has the libraries can run it.
"""
