import sys

from fp8mm.cli import main

sys.exit(main())
