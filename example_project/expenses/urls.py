from django.urls import path

from example_project.expenses import views

app_name = "expenses"
urlpatterns = [
    path("", views.index, name="index"),
    path("<int:pk>/", views.detail, name="detail"),
    path("<int:pk>/answer/", views.answer, name="answer"),
    path("<int:pk>/reply/", views.reply, name="reply"),
    path("<int:pk>/resubmit/", views.resubmit, name="resubmit"),
]
