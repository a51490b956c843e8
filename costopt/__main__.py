from costopt.cli.main import main

main(prog_name="costopt")
