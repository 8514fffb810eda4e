from palm.cli import main

main()
