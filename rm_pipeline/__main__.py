from rm_pipeline.cli.main import main

main()
