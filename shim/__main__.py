from shim.cli.main import main

main()
