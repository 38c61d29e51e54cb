import sys

from stepwell.cli import main_of_process

sys.exit(main_of_process())
