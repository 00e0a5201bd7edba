from canon_gym.cli import main

main()
