from pyg_rec.cli import main

main()
