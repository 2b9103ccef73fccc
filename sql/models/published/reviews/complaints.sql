select
    mentions.review_id,
    mentions.app_id,
    mentions.app_name,
    mentions.aspect_id,
    mentions.aspect_name,
    aspects.is_critical,
    aspects.is_fallback,
    mentions.reviewed_at,
    mentions.stars,
    mentions.stars >= 4 as is_hidden, -- the high rating conceals the complaint
    mentions.app_version,
    mentions.store,
    mentions.country,
    mentions.evidence,
    reviews.text,
    mentions.p_positive,
    mentions.membership,
    reviews.thumbs_up,
    reviews.has_reply,
    reviews.replied_at,
    reviews.hours_to_reply,
    reviews.days_to_reply,
    case
        when not reviews.has_reply then apps.covered_until - reviews.reviewed_at::date
    end as days_unanswered,
    mentions.is_surge_day
from review_aspects as mentions
inner join reviews using (review_id)
inner join aspects using (aspect_id)
inner join apps on mentions.app_id = apps.app_id
where mentions.is_complaint and mentions.kind = 'named'
order by mentions.app_id, mentions.reviewed_at, mentions.review_id, mentions.aspect_id
