from importlib import import_module

import_module("broker.site.demo.pages")  # Must precede building the portal's URLconf.
urlpatterns = import_module("broker.site.urls").urlpatterns
