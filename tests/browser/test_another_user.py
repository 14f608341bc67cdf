"""The viewer's page, as another user of the machine sees it."""

from support.users import OTHER, tunnel


def test_the_page_says_how_to_be_let_in(url, view):
    with tunnel(OTHER, url) as theirs:
        viewer = view(theirs)
        viewer.wait_for_notice(f"you are user {OTHER}; to be let in, have it restarted with")
    assert viewer.page.get_by_label("Token").is_hidden()
    viewer.problems[:] = [problem for problem in viewer.problems if "403" not in problem]
