"""Run every benchmark in its quick mode, in one process, to show that none is broken."""

import importlib
import pkgutil
import sys
import tempfile

import benchmarks


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        for script in pkgutil.iter_modules(benchmarks.__path__):
            module = importlib.import_module(f"benchmarks.{script.name}")
            if script.name != "quick" and hasattr(module, "main"):
                sys.argv = [script.name, "--quick", "--out", out]
                module.main()


if __name__ == "__main__":
    main()
