select
    review_id,
    reviews.app_id,
    reviews.app_name,
    aspect_id,
    aspects.aspect_name,
    aspects.kind,
    mentions.polarity,
    mentions.polarity in ('negative', 'mixed') as is_complaint,
    mentions.p_positive,
    mentions.membership,
    mentions.is_implicit,
    mentions.is_labelled,
    mentions.evidence,
    reviews.reviewed_at,
    reviews.stars,
    reviews.app_version,
    reviews.store,
    reviews.country,
    reviews.is_surge_day
from warehouse.staging.mentions
inner join reviews using (review_id)
inner join aspects using (aspect_id)
order by reviews.app_id, reviews.reviewed_at, review_id, aspect_id
