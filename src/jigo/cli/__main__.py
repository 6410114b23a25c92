from jigo.cli import app

app(prog_name="jigo")
