from tokenherd.cli import main

main()
