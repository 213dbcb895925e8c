import sys

from streamreg.cli import main

sys.exit(main())
