-- Temporary views parameterised by the session variables of a selection, the explorer's filter.
-- softabsa/app/analysis/selection.py defines further views on top of these.
create temp view aspect_matches as
select review_id from review_aspects
where
    aspect_id = getvariable('aspect')
    and case getvariable('opinion')
        when 'any' then true
        when 'praise' then polarity = 'positive'
        else is_complaint
    end;

create temp view problem_matches as
select review_id from review_problems
where problem_id = getvariable('problem');

create temp view incident_matches as
select review_id from incident_reviews
where incident_id = getvariable('incident');

-- One row per aspect mention or problem report. is_against marks complaints and reports.
create temp view mentions as
select
    review_id,
    app_id,
    reviewed_at,
    app_version,
    aspect_id,
    null as problem_id,
    is_complaint as is_against,
    polarity = 'positive' as is_praise
from review_aspects
union all
select
    review_id,
    app_id,
    reviewed_at,
    app_version,
    aspect_id,
    problem_id,
    true,
    false
from review_problems;

-- The peers: the other apps of the selected app's category.
create temp view peers as
select
    peer.app_id,
    peer.is_multi_country,
    peer.app_name
    || if(peer.is_multi_country, ' (' || upper(getvariable('home_country')) || ' only)', '')
        as app_name
from apps as selected_app
inner join apps as peer
    on
        selected_app.category is not distinct from peer.category
        and selected_app.app_id != peer.app_id
where selected_app.app_id = getvariable('app');

-- The single-country peers, all of whose reviews are compared. As in the published tables, a
-- multi-country peer contributes only its reviews from home_country: see local_peer_reviews.
create temp view whole_peers as
select app_id from peers
where not is_multi_country;

create temp view local_peer_reviews as
select reviews.review_id from reviews
inner join peers using (app_id)
where peers.is_multi_country and reviews.country = getvariable('home_country');

-- One row per app and day of the period that a source covers. Counts on other days are unknown.
create temp view covered_days as
select distinct
    app_id,
    unnest(generate_series(
        greatest(first_day, getvariable('since')::date),
        least(last_day, getvariable('until')::date),
        interval 1 day
    ))::date as day
from coverage
where coalesce(store = getvariable('store'), true);

-- The results of a text search, if the selection has one. `clause` is the index of the review's
-- clause that is nearest to the query.
create temp table found (review_id varchar, score float, clause integer);
