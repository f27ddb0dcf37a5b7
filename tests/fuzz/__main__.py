import sys

from tests.fuzz.runner import main
from tests.fuzz.targets import TARGETS

sys.exit(main(TARGETS))
