import sys

from nexdenoise.cli import main

sys.exit(main())
