from pytest_oloproof.cli.main import main

raise SystemExit(main())
