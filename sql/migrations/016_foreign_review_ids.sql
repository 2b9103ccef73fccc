-- The preference among a review's ids: 3 for the one that the store lists publicly, 2 for any other
-- source's own, 1 for Play's old ids and those of App Store Connect, and 0 for a synthetic one.
-- Rows whose ids differ in rank can be matched by content.
create or replace macro id_rank(review_id) as
case
    when review_id is null or starts_with(review_id, 'noid-') then 0
    when starts_with(review_id, 'gp:') or starts_with(review_id, 'rating-') then 1
    when starts_with(review_id, 'apple-') then if(try_cast(review_id[7:] as bigint) is null, 1, 3)
    when review_id like '________-____-____-____-____________' then 3
    else 2
end;

-- Whether `body` is too long for two people to write by chance.
create macro is_distinctive_text(body) as len(string_split_regex(body, '\s+')) >= 6;
