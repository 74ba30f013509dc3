from django.urls import path

from example_project.imports import views

app_name = "imports"
urlpatterns = [
    path("", views.index, name="index"),
    path("sample/", views.sample, name="sample"),
    path("<int:pk>/", views.detail, name="detail"),
    path("<int:pk>/retry/", views.retry, name="retry"),
]
