"""What to install when a feature's optional packages are missing."""

# Arguments of `pip install`. The sparse add-ons compile against the installed torch.
_INSTALLS = {
    "excel": "openpyxl python-calamine",
    "faiss": "faiss-cpu",
    "plot": "matplotlib",
    "serve": "fastapi uvicorn",
    "sparse": "--no-build-isolation torch-scatter torch-sparse",
    "text": "sentence-transformers",
    "tune": "optuna",
}


def missing_extra(extra: str, feature: str) -> ImportError:
    """Return an error whose pip command names the packages, so it works for any kind of install."""
    return ImportError(f"{feature} needs the {extra} extra: pip install {_INSTALLS[extra]}")
