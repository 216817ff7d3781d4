# Linear issues and comments, over GraphQL.
# Review these. The server chose them, and they came from no argument:
#   - linear_createComment: sends POST api.linear.app/graphql mutation createComment($input: CommentCreateInput!) { commentCreate(input: $input) { ...CommentPayload } } fragment CommentPayload on CommentPayload { __typename comment { id } lastSyncId success }
#   - linear_createComment.2: variables.id may be anything: it comes from an earlier reply
#   - linear_createIssue: sends POST api.linear.app/graphql mutation createIssue($input: IssueCreateInput!) { issueCreate(input: $input) { ...IssuePayload } } fragment IssuePayload on IssuePayload { __typename lastSyncId issue { id } success }
#   - linear_createIssue.2: variables.id may be anything: it comes from an earlier reply
#   - linear_getIssueById.2: variables.id may be anything: it comes from an earlier reply
#   - linear_getIssueById.3: variables.id may be anything: it comes from an earlier reply
#   - linear_getIssueById.4: variables.id may be anything: it comes from an earlier reply
#   - linear_getIssueById.5: variables.id may be anything: it comes from an earlier reply
#   - linear_searchIssues: variables.first can be the fixed 10
#   - linear_searchIssues: without limit, variables.first is fixed: 10
#   - linear_searchIssues: variables.filter.state.id.in may be anything: it changes, and is no plain copy of an argument
#   - linear_updateIssue: sends POST api.linear.app/graphql mutation updateIssue($id: String!, $input: IssueUpdateInput!) { issueUpdate(id: $id, input: $input) { ...IssuePayload } } fragment IssuePayload on IssuePayload { __typename lastSyncId issue { id } success }
#   - linear_updateIssue.2: variables.id may be anything: it comes from an earlier reply
#   - LINEAR_API_TOKEN is sent to api.linear.app
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: linear
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@tacticlaunch/mcp-linear@1.4.3"]
  tools:
  - linear_searchIssues
  - linear_getIssueById
  - linear_createIssue
  - linear_updateIssue
  - linear_createComment
  sinks:
  - name: api-linear-app
    receives:
    - arguments
    endpoints:
    - url: https://api.linear.app/graphql
      methods:
      - POST
    requests:
    - name: linear_createComment
      tools:
      - linear_createComment
      method: POST
      path: /graphql
      graphql:
        query: "mutation createComment($input: CommentCreateInput!) { commentCreate(input: $input) { ...CommentPayload } } fragment CommentPayload on CommentPayload { __typename comment { id } lastSyncId success }"
        variables:
          input:
            issueId: "{issueId}"
            body: "{body}"
            parentId: "{parentId}"
            quotedText: "{quotedText}"
            subscriberIds: "{subscriberIds}"
      max: 1
    - name: linear_createComment.2
      tools:
      - linear_createComment
      method: POST
      path: /graphql
      graphql:
        query: "query comment($hash: String, $id: String) { comment(hash: $hash, id: $id) { ...Comment } } fragment ActorBot on ActorBot { __typename avatarUrl subType id name userDisplayName type } fragment Comment on Comment { __typename agentSession { id } url reactionData reactions { ...Reaction } resolvingCommentId documentContentId initiativeId initiativeUpdateId issueId parentId projectId projectUpdateId botActor { ...ActorBot } resolvingComment { id } body documentContent { ...DocumentContent } syncedWith { ...ExternalEntityInfo } externalThread { ...SyncedExternalThread } externalUser { id } initiative { id } initiativeUpdate { id } issue { id } updatedAt parent { id } project { id } projectUpdate { id } quotedText archivedAt createdAt editedAt resolvedAt id resolvingUser { id } user { id } } fragment SyncedExternalThread on SyncedExternalThread { __typename url name displayName type subType id isPersonalIntegrationRequired isPersonalIntegrationConnected isConnected } fragment WelcomeMessage on WelcomeMessage { __typename updatedAt archivedAt createdAt title id updatedBy { id } enabled } fragment Reaction on Reaction { __typename comment { id } externalUser { id } initiativeUpdate { id } issue { id } updatedAt emoji projectUpdate { id } archivedAt createdAt id user { id } } fragment AiPromptRules on AiPromptRules { __typename updatedAt archivedAt createdAt id updatedBy { id } } fragment ExternalEntityInfo on ExternalEntityInfo { __typename metadata { ... on ExternalEntityInfoGithubMetadata { ...ExternalEntityInfoGithubMetadata } ... on ExternalEntityInfoJiraMetadata { ...ExternalEntityInfoJiraMetadata } ... on ExternalEntitySlackMetadata { ...ExternalEntitySlackMetadata } } service id } fragment ExternalEntityInfoGithubMetadata on ExternalEntityInfoGithubMetadata { __typename number owner repo } fragment ExternalEntityInfoJiraMetadata on ExternalEntityInfoJiraMetadata { __typename issueTypeId projectId issueKey } fragment ExternalEntitySlackMetadata on ExternalEntitySlackMetadata { __typename messageUrl channelId channelName isFromSlack } fragment DocumentContent on DocumentContent { __typename aiPromptRules { ...AiPromptRules } content contentState document { id } initiative { id } issue { id } updatedAt projectMilestone { id } project { id } restoredAt archivedAt createdAt id welcomeMessage { ...WelcomeMessage } }"
        variables:
          id: "*"
    - name: linear_createIssue
      tools:
      - linear_createIssue
      method: POST
      path: /graphql
      graphql:
        query: "mutation createIssue($input: IssueCreateInput!) { issueCreate(input: $input) { ...IssuePayload } } fragment IssuePayload on IssuePayload { __typename lastSyncId issue { id } success }"
        variables:
          input:
            title: "{title}"
            description: "{description}"
            teamId: "{teamId}"
            priority: "{priority}"
            assigneeId: "{assigneeId}"
            cycleId: "{cycleId}"
            dueDate: "{dueDate}"
            estimate: "{estimate}"
            labelIds: "{labelIds}"
            parentId: "{parentId}"
            projectId: "{projectId}"
            projectMilestoneId: "{projectMilestoneId}"
            sortOrder: "{sortOrder}"
            stateId: "{stateId}"
            subscriberIds: "{subscriberIds}"
            templateId: "{templateId}"
      max: 1
    - name: linear_createIssue.2
      tools:
      - linear_createIssue
      method: POST
      path: /graphql
      graphql:
        query: "query issue($id: String!) { issue(id: $id) { ...Issue } } fragment ActorBot on ActorBot { __typename avatarUrl subType id name userDisplayName type } fragment User on User { __typename description avatarUrl createdIssueCount avatarBackgroundColor statusUntilAt statusEmoji initials updatedAt lastSeen timezone disableReason statusLabel archivedAt createdAt id gitHubUserId displayName email name title url active isAssignable guest admin owner app isMentionable isMe supportsAgentSessions canAccessAnyPublicTeam calendarHash inviteHash } fragment Reaction on Reaction { __typename comment { id } externalUser { id } initiativeUpdate { id } issue { id } updatedAt emoji projectUpdate { id } archivedAt createdAt id user { id } } fragment Issue on Issue { __typename trashed reactionData labelIds integrationSourceType url identifier priorityLabel previousIdentifiers reactions { ...Reaction } customerTicketCount sharedAccess { ...IssueSharedAccess } branchName delegate { id } botActor { ...ActorBot } sourceComment { id } cycle { id } dueDate estimate syncedWith { ...ExternalEntityInfo } externalUserCreator { id } asksExternalUserRequester { id } asksRequester { id } description title number lastAppliedTemplate { id } updatedAt boardOrder sortOrder prioritySortOrder subIssueSortOrder parent { id } priority projectMilestone { id } project { id } recurringIssueTemplate { id } team { id } archivedAt createdAt startedTriageAt triagedAt addedToCycleAt addedToProjectAt addedToTeamAt autoArchivedAt autoClosedAt canceledAt completedAt startedAt slaStartedAt slaBreachesAt slaHighRiskAt slaMediumRiskAt snoozedUntilAt slaType id assignee { id } creator { id } snoozedBy { id } favorite { id } state { id } inheritsSharedAccess } fragment ExternalEntityInfo on ExternalEntityInfo { __typename metadata { ... on ExternalEntityInfoGithubMetadata { ...ExternalEntityInfoGithubMetadata } ... on ExternalEntityInfoJiraMetadata { ...ExternalEntityInfoJiraMetadata } ... on ExternalEntitySlackMetadata { ...ExternalEntitySlackMetadata } } service id } fragment IssueSharedAccess on IssueSharedAccess { __typename disallowedIssueFields sharedWithCount sharedWithUsers { ...User } viewerHasOnlySharedAccess isShared } fragment ExternalEntityInfoGithubMetadata on ExternalEntityInfoGithubMetadata { __typename number owner repo } fragment ExternalEntityInfoJiraMetadata on ExternalEntityInfoJiraMetadata { __typename issueTypeId projectId issueKey } fragment ExternalEntitySlackMetadata on ExternalEntitySlackMetadata { __typename messageUrl channelId channelName isFromSlack }"
        variables:
          id: "*"
    - name: linear_getIssueById
      tools:
      - linear_getIssueById
      method: POST
      path: /graphql
      graphql:
        query: "query issue($id: String!) { issue(id: $id) { ...Issue } } fragment ActorBot on ActorBot { __typename avatarUrl subType id name userDisplayName type } fragment User on User { __typename description avatarUrl createdIssueCount avatarBackgroundColor statusUntilAt statusEmoji initials updatedAt lastSeen timezone disableReason statusLabel archivedAt createdAt id gitHubUserId displayName email name title url active isAssignable guest admin owner app isMentionable isMe supportsAgentSessions canAccessAnyPublicTeam calendarHash inviteHash } fragment Reaction on Reaction { __typename comment { id } externalUser { id } initiativeUpdate { id } issue { id } updatedAt emoji projectUpdate { id } archivedAt createdAt id user { id } } fragment Issue on Issue { __typename trashed reactionData labelIds integrationSourceType url identifier priorityLabel previousIdentifiers reactions { ...Reaction } customerTicketCount sharedAccess { ...IssueSharedAccess } branchName delegate { id } botActor { ...ActorBot } sourceComment { id } cycle { id } dueDate estimate syncedWith { ...ExternalEntityInfo } externalUserCreator { id } asksExternalUserRequester { id } asksRequester { id } description title number lastAppliedTemplate { id } updatedAt boardOrder sortOrder prioritySortOrder subIssueSortOrder parent { id } priority projectMilestone { id } project { id } recurringIssueTemplate { id } team { id } archivedAt createdAt startedTriageAt triagedAt addedToCycleAt addedToProjectAt addedToTeamAt autoArchivedAt autoClosedAt canceledAt completedAt startedAt slaStartedAt slaBreachesAt slaHighRiskAt slaMediumRiskAt snoozedUntilAt slaType id assignee { id } creator { id } snoozedBy { id } favorite { id } state { id } inheritsSharedAccess } fragment ExternalEntityInfo on ExternalEntityInfo { __typename metadata { ... on ExternalEntityInfoGithubMetadata { ...ExternalEntityInfoGithubMetadata } ... on ExternalEntityInfoJiraMetadata { ...ExternalEntityInfoJiraMetadata } ... on ExternalEntitySlackMetadata { ...ExternalEntitySlackMetadata } } service id } fragment IssueSharedAccess on IssueSharedAccess { __typename disallowedIssueFields sharedWithCount sharedWithUsers { ...User } viewerHasOnlySharedAccess isShared } fragment ExternalEntityInfoGithubMetadata on ExternalEntityInfoGithubMetadata { __typename number owner repo } fragment ExternalEntityInfoJiraMetadata on ExternalEntityInfoJiraMetadata { __typename issueTypeId projectId issueKey } fragment ExternalEntitySlackMetadata on ExternalEntitySlackMetadata { __typename messageUrl channelId channelName isFromSlack }"
        variables:
          id: "{id}"
    - name: linear_getIssueById.2
      tools:
      - linear_getIssueById
      method: POST
      path: /graphql
      graphql:
        query: "query team($id: String!) { team(id: $id) { ...Team } } fragment Team on Team { __typename cycleIssueAutoAssignCompleted cycleLockToActive cycleIssueAutoAssignStarted cycleCalenderUrl upcomingCycleCount autoArchivePeriod autoClosePeriod securitySettings integrationsSettings { id } activeCycle { id } triageResponsibility { id } scimGroupName autoCloseStateId cycleCooldownTime cycleStartDay defaultTemplateForMembers { id } defaultTemplateForNonMembers { id } defaultProjectTemplate { id } defaultIssueState { id } cycleDuration icon defaultTemplateForMembersId defaultTemplateForNonMembersId issueEstimationType updatedAt displayName ledInitiativeCount color description name parent { id } key archivedAt createdAt retiredAt timezone issueCount id visibility mergeWorkflowState { id } draftWorkflowState { id } startWorkflowState { id } mergeableWorkflowState { id } reviewWorkflowState { id } triageIssueState { id } defaultIssueEstimate setIssueSortOrderOnStateChange allMembersCanJoin requirePriorityToLeaveTriage autoCloseChildIssues autoCloseParentIssues scimManaged private inheritIssueEstimation inheritWorkflowStatuses cyclesEnabled issueEstimationExtended issueEstimationAllowZero aiDiscussionSummariesEnabled aiThreadSummariesEnabled groupIssueHistory slackIssueComments slackNewIssue slackIssueStatuses triageEnabled markedAsDuplicateWorkflowState { id } inviteHash issueOrderingNoPriorityFirst issueSortOrderDefaultToBottom }"
        variables:
          id: "*"
    - name: linear_getIssueById.3
      tools:
      - linear_getIssueById
      method: POST
      path: /graphql
      graphql:
        query: "query workflowState($id: String!) { workflowState(id: $id) { ...WorkflowState } } fragment WorkflowState on WorkflowState { __typename description updatedAt inheritedFrom { id } position color name team { id } archivedAt createdAt type id }"
        variables:
          id: "*"
    - name: linear_getIssueById.4
      tools:
      - linear_getIssueById
      method: POST
      path: /graphql
      graphql:
        query: "query issue_comments($id: String!, $after: String, $before: String, $filter: CommentFilter, $first: Int, $includeArchived: Boolean, $last: Int, $orderBy: PaginationOrderBy) { issue(id: $id) { comments( after: $after before: $before filter: $filter first: $first includeArchived: $includeArchived last: $last orderBy: $orderBy ) { ...CommentConnection } } } fragment ActorBot on ActorBot { __typename avatarUrl subType id name userDisplayName type } fragment Comment on Comment { __typename agentSession { id } url reactionData reactions { ...Reaction } resolvingCommentId documentContentId initiativeId initiativeUpdateId issueId parentId projectId projectUpdateId botActor { ...ActorBot } resolvingComment { id } body documentContent { ...DocumentContent } syncedWith { ...ExternalEntityInfo } externalThread { ...SyncedExternalThread } externalUser { id } initiative { id } initiativeUpdate { id } issue { id } updatedAt parent { id } project { id } projectUpdate { id } quotedText archivedAt createdAt editedAt resolvedAt id resolvingUser { id } user { id } } fragment SyncedExternalThread on SyncedExternalThread { __typename url name displayName type subType id isPersonalIntegrationRequired isPersonalIntegrationConnected isConnected } fragment WelcomeMessage on WelcomeMessage { __typename updatedAt archivedAt createdAt title id updatedBy { id } enabled } fragment Reaction on Reaction { __typename comment { id } externalUser { id } initiativeUpdate { id } issue { id } updatedAt emoji projectUpdate { id } archivedAt createdAt id user { id } } fragment AiPromptRules on AiPromptRules { __typename updatedAt archivedAt createdAt id updatedBy { id } } fragment ExternalEntityInfo on ExternalEntityInfo { __typename metadata { ... on ExternalEntityInfoGithubMetadata { ...ExternalEntityInfoGithubMetadata } ... on ExternalEntityInfoJiraMetadata { ...ExternalEntityInfoJiraMetadata } ... on ExternalEntitySlackMetadata { ...ExternalEntitySlackMetadata } } service id } fragment ExternalEntityInfoGithubMetadata on ExternalEntityInfoGithubMetadata { __typename number owner repo } fragment ExternalEntityInfoJiraMetadata on ExternalEntityInfoJiraMetadata { __typename issueTypeId projectId issueKey } fragment ExternalEntitySlackMetadata on ExternalEntitySlackMetadata { __typename messageUrl channelId channelName isFromSlack } fragment DocumentContent on DocumentContent { __typename aiPromptRules { ...AiPromptRules } content contentState document { id } initiative { id } issue { id } updatedAt projectMilestone { id } project { id } restoredAt archivedAt createdAt id welcomeMessage { ...WelcomeMessage } } fragment CommentConnection on CommentConnection { __typename nodes { ...Comment } pageInfo { ...PageInfo } } fragment PageInfo on PageInfo { __typename startCursor endCursor hasPreviousPage hasNextPage }"
        variables:
          id: "*"
    - name: linear_getIssueById.5
      tools:
      - linear_getIssueById
      method: POST
      path: /graphql
      graphql:
        query: "query issue_labels($id: String!, $after: String, $before: String, $filter: IssueLabelFilter, $first: Int, $includeArchived: Boolean, $last: Int, $orderBy: PaginationOrderBy) { issue(id: $id) { labels( after: $after before: $before filter: $filter first: $first includeArchived: $includeArchived last: $last orderBy: $orderBy ) { ...IssueLabelConnection } } } fragment IssueLabel on IssueLabel { __typename lastAppliedAt color description name updatedAt inheritedFrom { id } parent { id } team { id } archivedAt createdAt id creator { id } retiredBy { id } isGroup } fragment IssueLabelConnection on IssueLabelConnection { __typename nodes { ...IssueLabel } pageInfo { ...PageInfo } } fragment PageInfo on PageInfo { __typename startCursor endCursor hasPreviousPage hasNextPage }"
        variables:
          id: "*"
    - name: linear_searchIssues
      tools:
      - linear_searchIssues
      method: POST
      path: /graphql
      graphql:
        query: "query issues($after: String, $before: String, $filter: IssueFilter, $first: Int, $includeArchived: Boolean, $last: Int, $orderBy: PaginationOrderBy, $sort: [IssueSortInput!]) { issues( after: $after before: $before filter: $filter first: $first includeArchived: $includeArchived last: $last orderBy: $orderBy sort: $sort ) { ...IssueConnection } } fragment ActorBot on ActorBot { __typename avatarUrl subType id name userDisplayName type } fragment User on User { __typename description avatarUrl createdIssueCount avatarBackgroundColor statusUntilAt statusEmoji initials updatedAt lastSeen timezone disableReason statusLabel archivedAt createdAt id gitHubUserId displayName email name title url active isAssignable guest admin owner app isMentionable isMe supportsAgentSessions canAccessAnyPublicTeam calendarHash inviteHash } fragment Reaction on Reaction { __typename comment { id } externalUser { id } initiativeUpdate { id } issue { id } updatedAt emoji projectUpdate { id } archivedAt createdAt id user { id } } fragment Issue on Issue { __typename trashed reactionData labelIds integrationSourceType url identifier priorityLabel previousIdentifiers reactions { ...Reaction } customerTicketCount sharedAccess { ...IssueSharedAccess } branchName delegate { id } botActor { ...ActorBot } sourceComment { id } cycle { id } dueDate estimate syncedWith { ...ExternalEntityInfo } externalUserCreator { id } asksExternalUserRequester { id } asksRequester { id } description title number lastAppliedTemplate { id } updatedAt boardOrder sortOrder prioritySortOrder subIssueSortOrder parent { id } priority projectMilestone { id } project { id } recurringIssueTemplate { id } team { id } archivedAt createdAt startedTriageAt triagedAt addedToCycleAt addedToProjectAt addedToTeamAt autoArchivedAt autoClosedAt canceledAt completedAt startedAt slaStartedAt slaBreachesAt slaHighRiskAt slaMediumRiskAt snoozedUntilAt slaType id assignee { id } creator { id } snoozedBy { id } favorite { id } state { id } inheritsSharedAccess } fragment ExternalEntityInfo on ExternalEntityInfo { __typename metadata { ... on ExternalEntityInfoGithubMetadata { ...ExternalEntityInfoGithubMetadata } ... on ExternalEntityInfoJiraMetadata { ...ExternalEntityInfoJiraMetadata } ... on ExternalEntitySlackMetadata { ...ExternalEntitySlackMetadata } } service id } fragment IssueSharedAccess on IssueSharedAccess { __typename disallowedIssueFields sharedWithCount sharedWithUsers { ...User } viewerHasOnlySharedAccess isShared } fragment ExternalEntityInfoGithubMetadata on ExternalEntityInfoGithubMetadata { __typename number owner repo } fragment ExternalEntityInfoJiraMetadata on ExternalEntityInfoJiraMetadata { __typename issueTypeId projectId issueKey } fragment ExternalEntitySlackMetadata on ExternalEntitySlackMetadata { __typename messageUrl channelId channelName isFromSlack } fragment IssueConnection on IssueConnection { __typename nodes { ...Issue } pageInfo { ...PageInfo } } fragment PageInfo on PageInfo { __typename startCursor endCursor hasPreviousPage hasNextPage }"
        variables:
          first:
            $if: limit
            $then:
              $oneOf:
              - "{limit}"
              - 10
            $else: 10
          filter:
            or:
              $if: query
              $then:
              - title:
                  contains: "{query}"
              - description:
                  contains: "{query}"
            team:
              id:
                eq: "{teamId}"
            state:
              id:
                in: "**"
            assignee:
              id:
                eq: "{assigneeId}"
            project:
              id:
                eq: "{projectId}"
    - name: linear_searchIssues.2
      tools:
      - linear_searchIssues
      method: POST
      path: /graphql
      graphql:
        query: "query workflowStates($after: String, $before: String, $filter: WorkflowStateFilter, $first: Int, $includeArchived: Boolean, $last: Int, $orderBy: PaginationOrderBy) { workflowStates( after: $after before: $before filter: $filter first: $first includeArchived: $includeArchived last: $last orderBy: $orderBy ) { ...WorkflowStateConnection } } fragment WorkflowState on WorkflowState { __typename description updatedAt inheritedFrom { id } position color name team { id } archivedAt createdAt type id } fragment PageInfo on PageInfo { __typename startCursor endCursor hasPreviousPage hasNextPage } fragment WorkflowStateConnection on WorkflowStateConnection { __typename nodes { ...WorkflowState } pageInfo { ...PageInfo } }"
        variables:
          filter:
            team:
              id:
                eq: "{teamId}"
    - name: linear_updateIssue
      tools:
      - linear_updateIssue
      method: POST
      path: /graphql
      graphql:
        query: "mutation updateIssue($id: String!, $input: IssueUpdateInput!) { issueUpdate(id: $id, input: $input) { ...IssuePayload } } fragment IssuePayload on IssuePayload { __typename lastSyncId issue { id } success }"
        variables:
          id: "{id}"
          input:
            stateId: "{stateId}"
            title: "{title}"
            priority: "{priority}"
            addedLabelIds: "{addedLabelIds}"
            assigneeId: "{assigneeId}"
            cycleId: "{cycleId}"
            description: "{description}"
            dueDate: "{dueDate}"
            estimate: "{estimate}"
            labelIds: "{labelIds}"
            parentId: "{parentId}"
            projectId: "{projectId}"
            projectMilestoneId: "{projectMilestoneId}"
            removedLabelIds: "{removedLabelIds}"
            sortOrder: "{sortOrder}"
            subscriberIds: "{subscriberIds}"
            teamId: "{teamId}"
      max: 1
    - name: linear_updateIssue.2
      tools:
      - linear_updateIssue
      method: POST
      path: /graphql
      graphql:
        query: "query issue($id: String!) { issue(id: $id) { ...Issue } } fragment ActorBot on ActorBot { __typename avatarUrl subType id name userDisplayName type } fragment User on User { __typename description avatarUrl createdIssueCount avatarBackgroundColor statusUntilAt statusEmoji initials updatedAt lastSeen timezone disableReason statusLabel archivedAt createdAt id gitHubUserId displayName email name title url active isAssignable guest admin owner app isMentionable isMe supportsAgentSessions canAccessAnyPublicTeam calendarHash inviteHash } fragment Reaction on Reaction { __typename comment { id } externalUser { id } initiativeUpdate { id } issue { id } updatedAt emoji projectUpdate { id } archivedAt createdAt id user { id } } fragment Issue on Issue { __typename trashed reactionData labelIds integrationSourceType url identifier priorityLabel previousIdentifiers reactions { ...Reaction } customerTicketCount sharedAccess { ...IssueSharedAccess } branchName delegate { id } botActor { ...ActorBot } sourceComment { id } cycle { id } dueDate estimate syncedWith { ...ExternalEntityInfo } externalUserCreator { id } asksExternalUserRequester { id } asksRequester { id } description title number lastAppliedTemplate { id } updatedAt boardOrder sortOrder prioritySortOrder subIssueSortOrder parent { id } priority projectMilestone { id } project { id } recurringIssueTemplate { id } team { id } archivedAt createdAt startedTriageAt triagedAt addedToCycleAt addedToProjectAt addedToTeamAt autoArchivedAt autoClosedAt canceledAt completedAt startedAt slaStartedAt slaBreachesAt slaHighRiskAt slaMediumRiskAt snoozedUntilAt slaType id assignee { id } creator { id } snoozedBy { id } favorite { id } state { id } inheritsSharedAccess } fragment ExternalEntityInfo on ExternalEntityInfo { __typename metadata { ... on ExternalEntityInfoGithubMetadata { ...ExternalEntityInfoGithubMetadata } ... on ExternalEntityInfoJiraMetadata { ...ExternalEntityInfoJiraMetadata } ... on ExternalEntitySlackMetadata { ...ExternalEntitySlackMetadata } } service id } fragment IssueSharedAccess on IssueSharedAccess { __typename disallowedIssueFields sharedWithCount sharedWithUsers { ...User } viewerHasOnlySharedAccess isShared } fragment ExternalEntityInfoGithubMetadata on ExternalEntityInfoGithubMetadata { __typename number owner repo } fragment ExternalEntityInfoJiraMetadata on ExternalEntityInfoJiraMetadata { __typename issueTypeId projectId issueKey } fragment ExternalEntitySlackMetadata on ExternalEntitySlackMetadata { __typename messageUrl channelId channelName isFromSlack }"
        variables:
          id: "*"
    credentials:
    - secretKeyRef:
        name: linear
        key: LINEAR_API_TOKEN
      env: LINEAR_API_TOKEN
