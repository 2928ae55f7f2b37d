from django.urls import path

from outcomes.api import redaction_views, views

urlpatterns = [
    path("execution-outcomes", views.OutcomeListView.as_view()),
    path("execution-outcomes/<id:id>/corrections", views.CorrectionCreateView.as_view()),
    path("execution-outcomes/<id:id>/confirmations", views.ConfirmationCreateView.as_view()),
    path("execution-references/<id:id>/outcomes", views.OutcomeHistoryView.as_view()),
    path("execution-outcomes/batch", views.OutcomeBatchView.as_view()),
    path("execution-outcomes/<id:id>", views.OutcomeDetailView.as_view()),
    path("execution-outcomes/<id:id>/redactions", redaction_views.RedactionListView.as_view()),
    path("execution-references", views.ReferenceListView.as_view()),
    path("execution-references/batch", views.ReferenceBatchView.as_view()),
    path("execution-references/<id:id>", views.ReferenceDetailView.as_view()),
    path("execution-references/<id:id>/evidence", views.EvidenceBundleView.as_view()),
]
