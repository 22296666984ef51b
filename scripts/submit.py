import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # runs from a checkout with nothing installed
    from ssd.cli.main import run_command

    raise SystemExit(run_command("submit"))
