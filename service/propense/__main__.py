from propense.cli.main import app

app(prog_name="propense")
