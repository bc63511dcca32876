"""For `torchrun -m stapes.cli`, and `python -m`."""

import sys

from .main import main

sys.exit(main())
