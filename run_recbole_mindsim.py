from recbole_mindsim.cli import main

if __name__ == "__main__":
    main()
