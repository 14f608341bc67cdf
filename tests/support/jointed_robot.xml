<!-- Balls and slides, alone and stacked with a hinge, on turned bodies and off their origins. -->
<mujoco model="jointed">
  <default>
    <geom type="sphere" size="0.04" pos="0.03 -0.01 0.05"/>
  </default>
  <worldbody>
    <body name="base">
      <freejoint/>
      <geom/>
      <body name="shoulder" pos="0 0.1 0.2" euler="20 -40 70">
        <joint name="shoulder" type="ball" pos="0.02 0.03 -0.04"/>
        <geom/>
        <body name="piston" pos="0.2 0 0" euler="0 30 0">
          <joint name="piston" type="slide" axis="1 2 -2" ref="0.1"/>
          <joint name="twist" axis="0 0.6 0.8" pos="0 0.05 0"/>
          <geom/>
          <body name="hand" pos="0 0 -0.15">
            <joint name="reach" type="slide" axis="0 -1 0"/>
            <joint name="wrist" type="ball"/>
            <geom/>
            <body name="fingertip" pos="0.1 0 0"><geom/></body>
          </body>
        </body>
      </body>
      <body name="hip" pos="0 -0.1 -0.1">
        <joint name="hip" type="ball"/>
        <geom/>
        <body name="shin" pos="0 0 -0.4">
          <joint name="knee" axis="0 1 0"/>
          <geom/>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
