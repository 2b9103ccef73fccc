select
    incident_id,
    review_id
from warehouse.staging.incident_reviews
order by incident_id, review_id
