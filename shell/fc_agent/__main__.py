from fc_agent.cli import main

main()
