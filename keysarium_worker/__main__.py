import os
import sys

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a project's own `yaml.py` would replace a library of ours.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        del sys.path[0]

    from keysarium_worker.cli import main

    main()
