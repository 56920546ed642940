from edgebroker.cli.main import main

main()
