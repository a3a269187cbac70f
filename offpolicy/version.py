"""The release, which reports and manifests record."""

__version__ = "0.1.0"
