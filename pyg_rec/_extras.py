"""What to install when a feature's optional packages are missing."""

# As pip takes them. The two add-ons compile against the torch that is installed.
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
    """The line names the packages, so it works in any folder, however pyg_rec was installed."""
    return ImportError(f"{feature} needs the {extra} extra: pip install {_INSTALLS[extra]}")
