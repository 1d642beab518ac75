"""A Starlette route that reads the body and does nothing."""

import sys

from tests.bench.peers.credit import serve

if __name__ == "__main__":
    serve(int(sys.argv[-1]), None)
