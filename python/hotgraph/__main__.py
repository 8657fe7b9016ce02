import sys

from hotgraph._cli import main

sys.exit(main())
