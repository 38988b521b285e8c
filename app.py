"""The Intonaco page, served locally or as a Hugging Face Space."""

from intonaco.web import launch_page

if __name__ == "__main__":
    launch_page()
