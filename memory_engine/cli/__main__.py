from memory_engine.cli import main

main()
