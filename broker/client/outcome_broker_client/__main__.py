import sys

from outcome_broker_client.cli import main

sys.exit(main())
