from gpuwho.cli import main

main()
