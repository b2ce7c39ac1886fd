from retinue_cli.main import main

main()
