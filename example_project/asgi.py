"""The site for an ASGI server, under which a page that follows a stream occupies no worker."""

import os

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "example_project.settings")

# In production, leave static files to your web server.
application = ASGIStaticFilesHandler(get_asgi_application())
