"""ykshim, a YuniKorn-style Kubernetes batch scheduler. Only the names in `__all__` are public."""

__all__ = ["__version__"]

__version__ = "0.1.0"
