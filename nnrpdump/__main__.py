from nnrpdump.cli import main

main()
