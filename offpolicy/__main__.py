"""`python -m offpolicy` is the `offpolicy` command."""

from offpolicy.cli.app import main

main()
