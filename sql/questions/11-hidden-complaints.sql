-- Which 4-5 star reviews contain a complaint?
select app_name, reviewed_at, stars, list(aspect_name order by aspect_name) as aspects, text
from complaints
where
    is_hidden and not is_fallback -- is_hidden marks a complaint in a review of 4 or 5 stars
    and reviewed_at::date > (select max(last_reviewed_at)::date - 90 from apps)
group by review_id, app_name, reviewed_at, stars, text
order by min(p_positive), review_id -- the most confidently negative first
