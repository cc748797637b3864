from sparkvec.cli import main

main()
