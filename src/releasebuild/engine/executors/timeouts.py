from releasebuild.api.executor import FILE_TIMEOUT

__all__ = ["FILE_TIMEOUT"]
